"""What happens next: functions from a run and a command or result to new events."""
