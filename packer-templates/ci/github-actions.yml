# Copy this to .github/workflows/image.yml, beside an image.pkrvars.hcl of your own. Set the
# variables LOSTWAX_REPOSITORY and LOSTWAX_IMAGES_URL, and the secret LOSTWAX_IMAGES_TOKEN.
name: Image

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      LOSTWAX_ASSUME_YES: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.LOSTWAX_REPOSITORY }}
          path: lostwax
      - name: Allow KVM and user namespaces
        run: |
          sudo chmod 666 /dev/kvm || true
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build the tools
        run: make -C lostwax build packer
      - name: Build, check and boot the image, and publish it from main
        env:
          LOSTWAX_IMAGES_URL: ${{ github.event_name == 'push' && vars.LOSTWAX_IMAGES_URL || '' }}
          LOSTWAX_IMAGES_TOKEN: ${{ github.event_name == 'push' && secrets.LOSTWAX_IMAGES_TOKEN || '' }}
        run: >-
          lostwax/build/bin/lostwax-lab pipeline --var-file image.pkrvars.hcl --output results
          --name "debian-$GITHUB_RUN_NUMBER.$GITHUB_RUN_ATTEMPT"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: |
            results
            !results/*.qcow2
