"""The server's side of each way of summing: plain, masked and homomorphic."""
