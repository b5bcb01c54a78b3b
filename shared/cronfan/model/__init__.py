"""Pure rules, with no I/O and no clock: state machines, definitions, planning and schedules."""
