"""Readers of videos, subtitles and visual features."""
