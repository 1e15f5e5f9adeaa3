# `sam build` runs this from the repository's root.
UV ?= uv

build-SandboxLayer:
	@python=$$(infra/python.sh) && $(UV) run -q --no-project --isolated --python "$$python" \
		infra/build_layer.py sandbox "$(ARTIFACTS_DIR)"
