# The forms that nodeprep ships in. Each is written to dist/.
.PHONY: rpm pyz wheel commands

rpm pyz wheel: tools
	$(PYTHON) packaging/assemble.py $@

docs: commands

commands: tools
	$(PYTHON) packaging/manual.py docs/commands.md
