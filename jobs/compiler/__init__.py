"""From a resolved `JobProto` to the frozen `JobSpec` that workers run. Paddle's and SINGA's fields end here."""
