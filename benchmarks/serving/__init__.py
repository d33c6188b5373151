"""Whole serving jobs with pretrained weights, beside the engines that people use for them."""
