"""pursuit: a codec whose report is a list of terms, each a beam, delay, polarisation and gain.

The format is `dictionary`, `header`, `prior`, `coder`, `syntax` and `synthesis`, which `format`
runs on a batch. The UE's encoder is `encoder`, `header_search` and the trellis search, which
`search` explains.
"""
