"""From a net's description to its layers: their order, their sharding, fusion, and where the params lie."""
