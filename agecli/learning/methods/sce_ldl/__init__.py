"""SCE-LDL and CE-LDL."""
