"""A site's own model: trained alone, or adapted from the joint one."""
