"""Client populations, the partitioners, and one reader for each format."""
