"""The training loops and what coordinates them, as plain classes that know nothing of Ray."""
