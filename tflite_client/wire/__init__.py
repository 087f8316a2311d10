"""What travels: the protocol, compression, and a device's side of each way of summing."""
