"""Authentication, authorization, profiles and budgets."""
