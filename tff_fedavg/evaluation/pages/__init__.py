"""What the report and the status page are drawn with."""
