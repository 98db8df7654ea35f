"""Faults on real processes. docs/guarantees.md says what each test proves."""
