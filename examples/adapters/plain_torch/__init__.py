"""The operations of torch_adapter.py."""
