"""Questions for the person at the terminal."""

from backout.prompts.prompter import Prompter

__all__ = ["Prompter"]
