#!/bin/sh
# Submits a batch with curl, and prints each result as it settles. The refund waits for an approval.
#   export TOOLFLEET_TOKEN=$(toolfleet token create shop --scope submit)
#   sh client.sh
set -eu
gateway=${TOOLFLEET_GATEWAY:-http://127.0.0.1:8000}
: "${TOOLFLEET_TOKEN:?make one with: toolfleet token create NAME --scope submit}"

# The header comes on standard input, so that the token is not in the process list.
request() {
  echo "Authorization: Bearer $TOOLFLEET_TOKEN" | curl --silent --show-error --fail-with-body --header @- "$@"
}

batch=$(request "$gateway/v1/batches" --header 'Content-Type: application/json' --data '{
  "identity": "customer-7",
  "calls": [
    {"id": "call_1", "name": "find_order", "arguments": {"order_id": "A-1001"}},
    {"id": "call_2", "name": "refund", "arguments": {"order_id": "A-1001", "amount": 250}}
  ]
}') || { echo "$batch" >&2; exit 1; }
id=$(echo "$batch" | cut -d '"' -f 4) # Or: jq -r .id

echo "Batch $id is submitted. Decide its refund at $gateway/" >&2
request --no-buffer "$gateway/v1/batches/$id/events" >&2

# All results, in call order.
request "$gateway/v1/batches/$id?wait=60"
echo
