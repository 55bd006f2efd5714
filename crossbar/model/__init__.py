"""The tile model: the mean and the variance of what an array gives, without programming one."""
