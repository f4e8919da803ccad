"""What --http serves."""
