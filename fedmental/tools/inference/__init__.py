"""Use a finished run or an export on another file: predict, evaluate and recalibrate."""
