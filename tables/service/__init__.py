"""The shards that serve tables, and the clients that push to them and pull from them."""
