# `sam build` runs this from the repository's root.
UV ?= uv

build-CoreLayer:
	@python=$$(infra/python.sh) && $(UV) run -q --no-project --isolated --python "$$python" \
		--with 'huggingface-hub>=2.9,<3' --with numpy infra/build_layer.py core "$(ARTIFACTS_DIR)"
