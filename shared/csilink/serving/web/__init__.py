"""A service's HTTP interface: its calls, the dashboard, metrics, health and API docs."""
