"""What both models share: records, readers, metrics, sharding, weights and the trainer."""
