/* Puts the server's HTML for each disk copy into the list of instances, or into an overview. */
horizon.addInitFunction(function () {
  'use strict';

  var POLL_MS = 3000;
  // While no copy moves, each pause is twice the last. Past this one, the page stops asking.
  var LONGEST_PAUSE_MS = 200000;
  // The instances go into the URL, and web servers take about 4 KB of that.
  var INSTANCES_PER_REQUEST = 50;
  var UNAUTHORIZED = 401;

  var $table = $('table#instances');
  var $overview = $('#instance_details__overview');
  var copies = {};
  var unreachable = false;
  var pause = POLL_MS;
  var timer = null;
  var asking = false;

  /* Where each instance of this page shows its copy. */
  function places() {
    var inUrl = /\/instances\/([0-9a-f-]{36})\//.exec(location.pathname);
    if (inUrl && $overview.length) {
      var $facts = $overview.find('.detail > dl').first();
      return [{instance: inUrl[1], part: 'overview', $within: $overview, add: $facts.after.bind($facts)}];
    }
    return $table.find('tbody tr[data-object-id]').get().map(function (row) {
      var $status = $(row).children('.status_up, .status_down, .warning').first();
      return {
        instance: $(row).attr('data-object-id'),
        part: 'row',
        $within: $status,
        add: $status.append.bind($status)
      };
    });
  }

  function paint() {
    places().forEach(function (place) {
      var copy = copies[place.instance];
      var html = copy ? copy[place.part].trim() : '';
      var outdated = unreachable && Boolean(copy) && !copy.settled;
      var $shown = place.$within.find('.lostwax-copy');
      // Leave alone what has not changed: the user may be selecting its text.
      if ($shown.data('html') === html && $shown.data('outdated') === outdated) {
        return;
      }
      $shown.remove();
      if (html) {
        place.add($(html).data({html: html, outdated: outdated}).addClass(outdated ? 'lostwax-stale' : ''));
      }
    });
  }

  function ask(instances) {
    var requests = [];
    while (instances.length) {
      requests.push($.ajax({
        url: WEBROOT + 'api/lostwax/disk-copies/',
        data: {instance: instances.splice(0, INSTANCES_PER_REQUEST)},
        traditional: true,
        cache: false
      }));
    }
    return Promise.all(requests).then(function (answers) {
      return Object.assign.apply(null, [{}].concat(answers.map(function (answer) {
        return answer.copies;
      })));
    });
  }

  function isMoving() {
    return Object.values(copies).some(function (copy) {
      return !copy.settled;
    });
  }

  function schedule(delay) {
    clearTimeout(timer);
    timer = delay <= LONGEST_PAUSE_MS ? setTimeout(poll, delay) : null;
  }

  function poll() {
    if (asking || document.hidden) {
      return;
    }
    asking = true;
    ask(places().map(function (place) {
      return place.instance;
    })).then(function (answer) {
      copies = answer;
      unreachable = false;
      pause = isMoving() ? POLL_MS : pause * 2;
    }, function (failure) {
      unreachable = true;
      var retry = isMoving() ? Math.min(pause * 2, POLL_MS * 10) : pause * 2;
      pause = failure.status === UNAUTHORIZED ? Infinity : retry;
    }).then(function () {
      asking = false;
      paint();
      schedule(pause);
    });
  }

  function wake() {
    paint();
    if (pause > POLL_MS || !timer) {
      pause = POLL_MS;
      schedule(pause);
    }
  }

  if (places().length) {
    // Horizon replaces the rows of instances that have a task, and with them what was put there.
    $table.children('tbody').each(function () {
      new MutationObserver(wake).observe(this, {childList: true});
    });
    document.addEventListener('visibilitychange', poll);
    poll();
  }
});
