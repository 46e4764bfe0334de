"""What only float32 convolutions need. Their products and loops are those of `kernel/convolution/`."""
