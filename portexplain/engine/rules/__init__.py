"""Trading rules on the batch simulator: traced once for all coalitions, or called for each."""
