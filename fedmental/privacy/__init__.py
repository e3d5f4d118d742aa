"""What a config asks of privacy: its plan, randomised answers, and what its epsilon rests on."""
