"""Which sample comes when, as pure functions of seed, epoch, step and rank."""
