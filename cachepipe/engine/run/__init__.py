"""Running a chain: the scheduler, the blocks that it moves, and the tasks that workers get."""
