# Copy this to .gitlab-ci.yml, beside an image.pkrvars.hcl of your own. Set the variable
# LOSTWAX_REPOSITORY to a URL for git, and the protected ones LOSTWAX_IMAGES_URL and
# LOSTWAX_IMAGES_TOKEN: other branches then test the image, and publish nothing.
image-pipeline:
  image: debian:12
  # The lab needs namespaces and /dev/net/tun.
  tags: [privileged]
  timeout: 2h
  before_script:
    - apt-get update && apt-get install --yes ca-certificates git make
    - git clone --depth 1 "$LOSTWAX_REPOSITORY" lostwax
    - make -C lostwax build packer
  script:
    - >-
      lostwax/build/bin/lostwax-lab pipeline --var-file image.pkrvars.hcl --output results
      --name "debian-$CI_JOB_ID"
  artifacts:
    when: always
    paths: [results]
    exclude: [results/*.qcow2]
    reports:
      junit: results/junit.xml
