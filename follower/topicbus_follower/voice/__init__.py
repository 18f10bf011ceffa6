"""Voice notes: turning one into words, with the user's command or with the `voice` extra."""
