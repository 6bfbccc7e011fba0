"""What each user keeps on the head, and the limits that stop anyone from filling its disk."""
