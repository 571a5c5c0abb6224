"""The `Fit`, its predictions and messages, and the tables that every result prints as."""
