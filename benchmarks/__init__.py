"""Times Gemmsmith beside its peers. Run it as ./dev benchmark."""
