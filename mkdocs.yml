# scripts/docs builds this. Pages outside docs/ are added by the hook.
site_name: pyffiops
site_description: Call C, C++ and CUDA kernels on NumPy, PyTorch, CuPy and JAX arrays
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [scripts/docs_hook.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]
plugins:
  - search:
      # Names such as pfo::Array and pyffiops.register are found by their parts.
      separator: '[\s\-.,:()<>\[\]"]+'

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - Overview: index.md
  - Tutorials:
      - getting-started.md
      - tutorials/cuda-kernel.md
      - tutorials/wrap-an-object.md
      - Examples: repository/examples.md
  - Guides:
      - writing-ops.md
      - elementwise.md
      - objects.md
      - wrapping.md
      - launches.md
      - building.md
      - loading.md
      - checking.md
      - debugging.md
      - arrays.md
      - torch.md
      - frameworks.md
      - derivatives.md
      - sharding.md
      - paddle.md
      - numba.md
      - deploying.md
      - onnx.md
      - devices.md
      - migrating.md
      - libquant.md
      - quantizing.md
      - models.md
      - troubleshooting.md
  - Reference:
      - reference/python.md
      - reference/c.md
      - reference/cpp.md
      - signatures.md
      - wrapped-calls.md
      - reference/commands.md
      - reference/environment.md
      - reference/libquant.md
      - errors.md
      - platforms.md
      - performance.md
      - glossary.md
      - changelog.md
  - Internals:
      - architecture.md
      - abi.md
      - contributing.md
