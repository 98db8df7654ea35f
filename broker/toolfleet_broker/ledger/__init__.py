"""The only code that knows Redis's keys, the scripts and the stored format."""
