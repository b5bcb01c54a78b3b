"""What people use from outside the services: the command line, the dashboard, the test kit and the demo."""
