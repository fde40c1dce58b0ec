"""Input validation and array calibration. See docs/check.md.

`links.diagnose` validates a data set, and `running.RunningCheck` a codec's calls. `significance`
explains the statistics that all checks share.
"""
