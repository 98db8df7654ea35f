"""What producers and approvers hold: the fleet, its batches and its approvals."""
