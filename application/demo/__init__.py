"""The demo: account provisioning against a fake service, through the public API alone."""
