"""What a fitted model learned, and why it predicts as it does."""
