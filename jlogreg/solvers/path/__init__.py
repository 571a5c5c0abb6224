"""What makes many Cs cheap: predicted starts, and smaller problems with the same answer."""
