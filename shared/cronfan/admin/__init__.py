"""What operators do and read. The Python API, the commands and the dashboard all call it."""
