"""The audio front end of TFLite Micro: from samples to a spectrum, and from that to features."""
