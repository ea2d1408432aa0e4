"""Plain records, the same whichever backend read them.

Times are Unix seconds, durations seconds, memory bytes. None means unknown or unlimited.
"""
