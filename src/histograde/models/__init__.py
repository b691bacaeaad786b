"""Networks and losses, one file each, with no input or output of their own."""
