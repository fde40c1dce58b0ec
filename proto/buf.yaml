version: v2
lint:
  use:
    - STANDARD
  except:
    # Both services respond to Describe with the same messages.
    - RPC_REQUEST_RESPONSE_UNIQUE
