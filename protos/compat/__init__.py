"""Reading and checking PaddlePaddle's descriptions, and SINGA's older spelling."""
