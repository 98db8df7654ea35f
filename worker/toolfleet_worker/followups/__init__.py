"""What follows a batch or an approval: chord bodies and webhooks."""
