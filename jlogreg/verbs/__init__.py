"""What users call: each verb reads its input at the boundary, runs one compiled program, and reports."""
