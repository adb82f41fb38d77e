"""The parts of networks that algorithms share: encoders, cores, action heads and normalisers."""
